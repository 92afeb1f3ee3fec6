# A normal chain that some steps observe exactly.
data y[T]: real
data exact[T]: binary
latent s[T]: real
param a: real
param q, r: positive
s[0] ~ Normal(0, var=1)
for t in range(1, T):
    s[t] ~ Normal(a * s[t-1], var=q)
for t in range(T):
    if exact[t]:
        y[t] ~ Point(s[t])
    else:
        y[t] ~ Normal(s[t], var=r)
