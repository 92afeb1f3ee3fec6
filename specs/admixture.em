# Admixture: each person has shares Q of K populations, whose alleles have the frequencies F.
size   K = 2
data   g[n, m]: count
param  Q[n]: simplex(K)
param  F[K, m]: probability

for i in range(n):
    for j in range(m):
        g[i, j] ~ Binomial(2, Q[i] @ F[:, j])
