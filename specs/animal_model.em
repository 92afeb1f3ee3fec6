# The animal model: a breeding value is the mean of the parents' values, plus Mendelian sampling.
# A founder names its own row as sire and dam. `mendelian` is 1/2, less a quarter of each parent's inbreeding.
data   y[N], x[N, d]: real
data   sire[N], dam[N]: category(N)
data   mendelian[N]: positive
latent a[N]: real
param  b0, b[d]: real
param  additive, sigma2: positive

for v in range(N):
    if sire[v] == v:
        a[v] ~ Normal(0, var=additive)
    else:
        a[v] ~ Normal((a[sire[v]] + a[dam[v]]) / 2, var=mendelian[v] * additive)
    y[v] ~ Normal(b0 + x[v] @ b + a[v], var=sigma2)

report heritability = additive / (additive + sigma2)
