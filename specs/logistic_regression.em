# Logistic regression.
data   x[n, d]: real
data   y[n]: binary
param  b0, b[d]: real

for j in range(n):
    y[j] ~ Bernoulli(sigmoid(b0 + x[j] @ b))
