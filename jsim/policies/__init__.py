"""What a layer must keep, where it can resume, and what goes first. No addresses and no clock."""
