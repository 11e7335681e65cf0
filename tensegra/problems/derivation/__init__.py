"""Problems whose answer is the graph's, and is derived from its nodes' numbers, one operation on two at a time."""
