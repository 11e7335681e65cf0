# @package _global_
algorithm: ppo
