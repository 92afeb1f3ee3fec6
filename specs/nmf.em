# Non-negative matrix factorisation of counts, by the multiplicative updates.
size   K = 2
data   x[n, m]: count
param  W[n, K], H[K, m]: positive

for i in range(n):
    for j in range(m):
        x[i, j] ~ Poisson(W[i] @ H[:, j])
