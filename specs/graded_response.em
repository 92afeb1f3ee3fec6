# The graded response model of item response theory, for items with K ordered answers.
data   x[n, d]: category(K)
latent trait[n]: real
param  a[d]: real
param  cuts[d]: ordered(K - 1)

for j in range(n):
    trait[j] ~ Normal(0, var=1)
    for i in range(d):
        x[j, i] ~ OrderedLogit(a[i] * trait[j], cuts[i])
