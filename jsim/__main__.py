from jsim.cli import main

main()
