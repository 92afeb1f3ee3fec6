# Factor analysis with its factors integrated out by hand, and a simplex that no closed form serves.
size  q = 1
data  x[n, d]: real
data  y[n]: binary
param W[d, q]: real
param psi[d]: positive
param w: simplex(3)

let C = W @ W.T + diag(psi)
for j in range(n):
    x[j] ~ MvNormal(0, C)
    y[j] ~ Bernoulli(w @ [0.1, 0.5, 0.85])
