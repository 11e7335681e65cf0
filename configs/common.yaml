defaults:
  - _self_
  - logger: local
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
episodes: 1000  # evaluated; after training, too
split: held_out  # or selection, for choosing settings
batch_size: null  # episodes evaluated at once; null leaves it to the environment
device: auto
precision: fp32  # or bf16, for the networks' matrix products
compile: false  # torch.compile
resting: true  # from 1,024 rows, compute only those near a change, which is an approximation; false computes all
threads: 1  # on the CPU; these networks are small, so cores are better spent on more jobs
jobs_per_device: 1  # in a sweep, how many jobs may share a GPU
trust_code: false  # let a checkpoint import the unregistered code that it names, such as a part of your own
out: outputs/${now:%Y-%m-%d_%H-%M-%S}
objective: null  # the metric of the selection split that hydra/sweeper=optuna tunes; null is utility

hydra:
  run:
    dir: ${out}
  sweep:
    dir: ${out}
    subdir: ""  # a job's folder; by default it is named by the hash of its settings
  output_subdir: null  # run.json has the settings, without this machine's paths
  help:
    template: |
      Settings are KEY=VALUE. With -m, KEY=A,B runs one job for each value, each in a folder under out.

      == Groups (GROUP=OPTION) ==

      $APP_CONFIG_GROUPS
      == Settings ==

      $CONFIG
