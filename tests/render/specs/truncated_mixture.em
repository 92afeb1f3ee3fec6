# A mixture of counts in which zeros were never recorded.
size   K = 2
data   x[n]: count
latent z[n]: category(K)
param  w: simplex(K)
param  rate[K]: positive

for j in range(n):
    z[j] ~ Categorical(w)
    x[j] ~ Poisson(rate[z[j]]) given x[j] > 0
