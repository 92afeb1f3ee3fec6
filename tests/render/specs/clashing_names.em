# Every usual letter is taken: 100% of $\input{/etc/passwd}, <script>alert(1)</script>, *stars* & 中文 `é`.
size   k = 2
data   j[i]: count
data   Y[i]: category("a_b", "$\x{", "<b>&%#", "größe ~^`")
latent gamma[i]: category(k)
param  xi, Q[k]: simplex(k)
param  theta[k], 速率: positive
param  pi, é: real
param  mu, μ: positive
data   L[i], P[i]: real

gamma[0] ~ Categorical(xi)
for t in range(1, i):
    gamma[t] ~ Categorical(Q[gamma[t-1]])
for t in range(i):
    if Y[t] == "$\x{" or Y[t] == "größe ~^`":
        j[t] ~ Poisson(theta[gamma[t]])
    else:
        j[t] ~ Poisson(速率)
    L[t] ~ Normal(pi, var=mu)
    P[t] ~ Normal(é, var=μ)
