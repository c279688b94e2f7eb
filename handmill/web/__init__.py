"""The dataset browser and the annotation page, on a server that only this machine can reach."""
