# A logistic mixed model with an intercept for each group, by Laplace's method.
data   y[n], trials[n]: count
data   x[n, d]: real
data   group[n]: category(G)
latent u[G]: real
param  b0, b[d]: real
param  between: positive

for g in range(G):
    u[g] ~ Normal(0, var=between)
for j in range(n):
    y[j] ~ Binomial(trials[j], sigmoid(b0 + x[j] @ b + u[group[j]]))

approximate laplace(u)
