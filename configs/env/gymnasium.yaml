name: gymnasium
id: ???  # such as CartPole-v1; MODULE:ID imports the package that registers it
kwargs: {}  # for its constructor: +env.kwargs.NAME=VALUE
max_steps: null  # in place of the registered limit
