name: language_model
base: distilbert/distilgpt2  # a Hub id, or a folder
revision: "2290a62682d06624634c1f46a6ad5be0f47f38aa"  # the commit on the Hub; null for a folder
graph: bias  # or prompt
binding: learned  # of tokens to people, for the bias; or unaligned; or given, a privileged input
rank: 4  # of the update to each attention projection; with 0, only the strengths and the grounding train
opening: "\n"
link: ""  # between the two people of an edge, and after each person of the walk
separator: "\n"  # after each edge in the prompt
question: "\n"  # before the start
restate: true  # for graph=prompt: write each hop of the walk as an edge
