# The local level model: a random walk seen through noise.
data   x[T]: real
latent level[T]: real
param  start: real
param  q, r: positive

level[0] ~ Normal(start, var=q)
for t in range(1, T):
    level[t] ~ Normal(level[t-1], var=q)
for t in range(T):
    x[t] ~ Normal(level[t], var=r)
