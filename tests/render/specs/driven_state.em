# A vector state with an input, seen through one number.
size   m = 2
data   y[T], u[T]: real
latent x[T, m]: real
param  A[m, m], b[m], c[m], start[m], offset: real
param  q[m], r: positive

x[0] ~ MvNormal(start, eye(m))
for t in range(1, T):
    x[t] ~ Normal(A @ x[t-1] + b * u[t], var=q)
for t in range(T):
    y[t] ~ Normal(offset + c @ x[t], sd=r)
