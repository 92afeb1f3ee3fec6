# A class for each school, and one for each pupil given it.
size   K = 2
size   M = 2
data   y[n]: real
data   school[n]: category(G)
latent c[G]: category(K)
latent z[n]: category(M)
param  u: simplex(K)
param  w[K]: simplex(M)
param  mu[M]: real

for g in range(G):
    c[g] ~ Categorical(u)
for j in range(n):
    z[j] ~ Categorical(w[c[school[j]]])
    y[j] ~ Normal(mu[z[j]], var=1)
