# A stochastic block model of a directed network, by variational EM: an edge's chance depends on its ends' blocks.
size   K = 2
data   y[n, n]: binary
latent z[n]: category(K)
param  w: simplex(K)
param  B[K, K]: probability

for i in range(n):
    z[i] ~ Categorical(w)
for i in range(n):
    for j in range(n):
        if i != j:
            y[i, j] ~ Bernoulli(B[z[i], z[j]])

approximate q(z)
