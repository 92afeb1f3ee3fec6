# Exponential lifetimes, some of which had not ended when last seen.
data   t[n]: positive
data   died[n]: binary
latent life[n]: positive
param  lambda: positive

for j in range(n):
    life[j] ~ Exponential(rate=lambda)
    if died[j]:
        observe life[j] == t[j]
    else:
        observe life[j] > t[j]
