# The first of K classes is a wide background.
size   K = 3
data   x[n]: real
latent z[n]: category(K)
param  w: simplex(K)
param  mu[K]: real
param  spread: positive

for j in range(n):
    z[j] ~ Categorical(w)
    if z[j] == 0:
        x[j] ~ Normal(0, var=spread)
    else:
        x[j] ~ Normal(mu[z[j]], var=1)
