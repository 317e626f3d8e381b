name: gap_tv
_target_: cassi.methods.GapTV
iterations: ${default:}
weight: ${default:}
denoising_steps: ${default:}
noise: ${default:}
