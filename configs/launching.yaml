# @package _global_
jobs_per_device: 1  # in a sweep, how many jobs may share a GPU
