# An effect that is either exactly zero or normal.
data   y[n]: real
latent z[n]: binary
latent effect[n]: real
param  p: probability
param  v: positive

for j in range(n):
    z[j] ~ Bernoulli(p)
    if z[j]:
        effect[j] ~ Normal(0, var=v)
    else:
        effect[j] ~ Point(0)
    y[j] ~ Normal(effect[j], var=1)
