name: cue
cues: 4
wait: 5
