"""Inference with LADE-DUN, whose forward pass also takes the diffusion's noise."""

import torch
from torch import Tensor

from cassi.methods.network import NetworkMethod
from cassi.networks.lade_dun import LadeDun, LadeDunOutput
from cassi.networks.lade_dun.encoder import TOKEN_WIDTH

# Measured inference memory for each pixel and each channel of `architecture.width`.
BYTES_PER_CHANNEL = 110


class LadeDunMethod(NetworkMethod):
    """A `NetworkMethod` whose `seed` fixes the diffusion noise on every device."""

    network: LadeDun

    def bytes_per_pixel(self, band_count: int) -> float:
        return (
            super().bytes_per_pixel(band_count)
            + BYTES_PER_CHANNEL * self.network.architecture.width
        )

    def get_fixed_inputs(self) -> dict[str, Tensor]:
        return {"noise": self.sample_noise(1, self.seed)}

    def sample_noise(self, batch_size: int, seed: int) -> Tensor:
        """The diffusion's noise, on the CPU."""
        shape = batch_size, self.network.architecture.tokens, TOKEN_WIDTH
        return torch.randn(shape, generator=torch.Generator().manual_seed(seed))

    def _list_estimates(self, output: LadeDunOutput) -> list[Tensor]:
        return [output.cube]

    def count_parameters(self) -> int:
        training_only = sum(each.numel() for each in self.network.truth_encoder.parameters())
        return super().count_parameters() - training_only
