# Ordinal regression with proportional odds: P(y <= k) = sigmoid(cuts[k] - x @ b).
data   y[n]: category(K)
data   x[n, d]: real
param  b[d]: real
param  cuts: ordered(K - 1)

for j in range(n):
    y[j] ~ OrderedLogit(x[j] @ b, cuts)
