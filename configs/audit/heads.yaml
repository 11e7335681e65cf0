name: heads
method: mean  # or zero, resample; patch, from the source into the intact run; restore, the other way
source: null  # for patch and restore: twin, or a corruption such as wrong_value; null is the first on offer
sites: null  # layers, such as [blocks.0] or [*.pattern]; null is all of them
heads: null  # such as [first,second] or [0,3]; null is all, or none if relations are given
relations: null  # the same
together: false  # add a condition with all that were chosen at once
