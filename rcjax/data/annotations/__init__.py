"""Photos that are labelled with boxes or masks, in the layouts that their tools write."""
