# Probit regression: the outcome is 1 where a latent normal score is positive.
data   x[n, d]: real
data   y[n]: binary
latent score[n]: real
param  b0, b[d]: real

for j in range(n):
    score[j] ~ Normal(b0 + x[j] @ b, var=1)
    if y[j]:
        observe score[j] > 0
    else:
        observe score[j] <= 0
