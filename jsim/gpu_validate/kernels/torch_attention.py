"""Attention in plain torch: the reference. Unlike the others, it gathers a copy of what it reads."""

import torch
from torch import Tensor

from jsim.gpu_validate.kernels.batches import Reads
from jsim.gpu_validate.kernels.interface import Attend, Backend, Task
from jsim.gpu_validate.kernels.views import KvView
from jsim.gpu_validate.staging import Staging


class TorchAttention(Backend):
    name = "torch"
    capturable = False

    def plan(self, task: Task, reads: Reads, stage: Staging) -> Attend:
        device, sequences = reads.table.device, []
        first, stop = (torch.from_numpy(each).to(device)[:, None] for each in (reads.first, reads.stop))
        for number in range(len(reads.starts) - 1):
            spans = reads.spans[reads.spans[:, 0] == number, 1:].tolist()
            positions = torch.cat([torch.arange(*span, device=device) for span in spans])
            rows = slice(*reads.starts[number : number + 2].tolist())
            sequences.append((rows, positions, (positions < first[rows]) | (positions >= stop[rows])))

        def attend(queries: Tensor, view: KvView, scale: float, soft_cap: float) -> Tensor:
            output = torch.empty_like(queries)
            for number, (rows, positions, hidden) in enumerate(sequences):
                keys, values = (
                    field.memory[view.locate(field, reads.table, number, positions)].float().transpose(0, 1)
                    for field in (view.keys, view.values)
                )
                grouped = queries[rows].float().unflatten(1, (view.heads, -1)).permute(2, 1, 0, 3)
                scores = grouped @ keys.mT * scale
                if soft_cap:
                    scores = torch.tanh(scores / soft_cap) * soft_cap
                mixed = scores.masked_fill(hidden, -torch.inf).softmax(-1) @ values
                output[rows] = mixed.permute(2, 1, 0, 3).flatten(1, 2)
            return output

        return attend
