name: wandb
project: ${oc.env:WANDB_PROJECT,tensegra}
entity: null  # null is your default one
group: null  # in a sweep, null is the name of its out folder
tags: []
mode: null  # online or offline; null leaves it to WANDB_MODE and `wandb offline`
timeout: 60  # seconds to wait for W&B, at the start and again at the end
