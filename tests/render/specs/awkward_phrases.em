# A chain of branches, a matrix prior, and names that a function or an index would like.
data   x[n], y[n, d], v[n, c]: real
latent z[n]: category(3)
param  w: simplex(3)
param  phi, mu, b[c]: real
param  s2, t[c]: positive
param  S: covariance(d)

S ~ InverseWishart(d + 2, eye(d))
for j in range(n):
    z[j] ~ Categorical(w)
    y[j] ~ MvNormal(0, S)
    v[j] ~ Normal(b, var=t)
    if z[j] == 0:
        x[j] ~ Normal(0, var=1)
    elif z[j] == 1:
        x[j] ~ Normal(phi, var=s2)
    else:
        x[j] ~ Normal(mu, var=1)
