# The built-in distributions. Derivations print these densities as they are written here.
# Arguments after * must be named, and definitions that share a name are alternative forms.
# A draw line serves only simulation, and a mean line only the prediction of a count.

distribution Bernoulli(x: binary | p: probability):
    logdensity x*log(p) + (1 - x)*log(1 - p)
    draw uniform() < p

distribution Binomial(x: count | trials: count, p: probability):
    support x <= trials
    logdensity (lgamma(trials + 1) - lgamma(x + 1) - lgamma(trials - x + 1)
                + x*log(p) + (trials - x)*log(1 - p))
    mean trials*p
    draw binomial(trials, p)

distribution Categorical(x: category(K) | p: simplex(K)):
    logdensity log(p[x])
    draw choice(p)

# P(x <= k) is sigmoid(cuts[k] - eta). The difference of two sigmoids is a product of these three factors.
distribution OrderedLogit(x: category(K) | eta: real, cuts: ordered(K - 1)):
    logdensity ((log(1 - sigmoid(eta - cuts[x])) if x < K - 1 else 0)
                + (log(1 - sigmoid(cuts[x - 1] - eta)) if x > 0 else 0)
                + (log(1 - exp(cuts[x - 1] - cuts[x])) if 0 < x < K - 1 else 0))
    draw sum(cuts < eta + log(exponential()/exponential()))

distribution OrderedProbit(x: category(K) | eta: real, cuts: ordered(K - 1)):
    logdensity (log(Phi(cuts[0] - eta)) if x == 0 else log(Phi(eta - cuts[x - 1])) if x == K - 1
                else log(Phi(cuts[x] - eta) - Phi(cuts[x - 1] - eta)))
    draw sum(cuts < eta + normal())

# Given the total of the counts.
distribution Multinomial(x[K]: count | p: simplex(K)):
    logdensity lgamma(sum(x) + 1) + sum(x[k]*log(p[k]) - lgamma(x[k] + 1) for k in range(K))
    draw multinomial(sum(x), p)

distribution Poisson(x: count | rate: nonnegative):
    logdensity x*log(rate) - rate - lgamma(x + 1)
    mean rate
    draw poisson(rate)

# The failures before the first success.
distribution Geometric(x: count | p: probability):
    logdensity log(p) + x*log(1 - p)
    mean (1 - p)/p
    draw poisson(exponential()*(1 - p)/p)

distribution NegativeBinomial(x: count | *, mean: positive, shape: positive):
    logdensity (lgamma(x + shape) - lgamma(shape) - lgamma(x + 1)
                + x*log(mean/shape) - (x + shape)*log(1 + mean/shape))
    mean mean
    draw poisson(gamma(shape)*mean/shape)

distribution Point(x: real | value: real):
    support x == value
    logdensity 0

distribution Normal(x: real | mean: real, *, var: positive):
    logdensity -log(2*PI*var)/2 - (x - mean)**2/(2*var)
    draw mean + sqrt(var)*normal()

distribution Normal(x: real | mean: real, *, sd: positive):
    logdensity -log(2*PI)/2 - log(sd) - (x - mean)**2/(2*sd**2)
    draw mean + sd*normal()

# The arguments describe the logarithm.
distribution LogNormal(x: positive | mean: real, *, var: positive):
    logdensity -log(x) - log(2*PI*var)/2 - (log(x) - mean)**2/(2*var)
    draw exp(mean + sqrt(var)*normal())

distribution LogNormal(x: positive | mean: real, *, sd: positive):
    logdensity -log(x) - log(2*PI)/2 - log(sd) - (log(x) - mean)**2/(2*sd**2)
    draw exp(mean + sd*normal())

distribution Exponential(x: nonnegative | *, rate: positive):
    logdensity log(rate) - rate*x
    draw exponential()/rate

distribution Exponential(x: nonnegative | *, scale: positive):
    logdensity -log(scale) - x/scale
    draw scale*exponential()

distribution Gamma(x: positive | shape: positive, *, rate: positive):
    logdensity shape*log(rate) - lgamma(shape) + (shape - 1)*log(x) - rate*x
    draw gamma(shape)/rate

distribution Gamma(x: positive | shape: positive, *, scale: positive):
    logdensity -shape*log(scale) - lgamma(shape) + (shape - 1)*log(x) - x/scale
    draw scale*gamma(shape)

distribution InverseGamma(x: positive | shape: positive, *, scale: positive):
    logdensity shape*log(scale) - lgamma(shape) - (shape + 1)*log(x) - scale/x
    draw scale/gamma(shape)

distribution InverseGaussian(x: positive | mean: positive, shape: positive):
    logdensity log(shape/(2*PI))/2 - 3*log(x)/2 - shape*(x - mean)**2/(2*mean**2*x)
    draw mean*wald(shape/mean)

distribution Beta(x: probability | a: positive, b: positive):
    logdensity lgamma(a + b) - lgamma(a) - lgamma(b) + (a - 1)*log(x) + (b - 1)*log(1 - x)
    draw beta(a, b)

distribution Uniform(x: real | low: real, high: real):
    support low <= x <= high
    logdensity -log(high - low)
    draw low + (high - low)*uniform()

distribution Laplace(x: real | mean: real, scale: positive):
    logdensity -log(2*scale) - abs(x - mean)/scale
    draw mean + scale*(exponential() - exponential())

distribution StudentT(x: real | df: positive, mean: real, scale: positive):
    logdensity (lgamma((df + 1)/2) - lgamma(df/2) - log(PI*df)/2 - log(scale)
                - (df + 1)/2*log(1 + (x - mean)**2/(df*scale**2)))
    draw mean + scale*normal()*sqrt(df/2/gamma(df/2))

distribution Weibull(x: positive | shape: positive, scale: positive):
    logdensity log(shape) - shape*log(scale) + (shape - 1)*log(x) - (x/scale)**shape
    draw scale*exponential()**(1/shape)

distribution VonMises(x: real | mean: real, kappa: nonnegative):
    period 2*PI
    logdensity kappa*cos(x - mean) - log(2*PI) - log(besseli(0, kappa))
    draw mean + von_mises(kappa)

distribution MvNormal(x[d]: real | mean[d]: real, cov: covariance(d)):
    logdensity -(x - mean) @ inv(cov) @ (x - mean)/2 - logdet(cov)/2 - d*log(2*PI)/2
    draw mean + cholesky(cov) @ normal(d)

distribution Dirichlet(x: simplex(K) | alpha[K]: positive):
    logdensity lgamma(sum(alpha)) + sum((alpha[k] - 1)*log(x[k]) - lgamma(alpha[k]) for k in range(K))
    draw dirichlet(alpha)

distribution InverseWishart(x: covariance(d) | df: positive, scale: covariance(d)):
    logdensity (df*logdet(scale)/2 - (df + d + 1)*logdet(x)/2 - trace(scale @ inv(x))/2
                - df*d*log(2)/2 - d*(d - 1)*log(PI)/4 - sum(lgamma((df - i)/2) for i in range(d)))
    draw cholesky(scale) @ inv(wishart(df, d)) @ cholesky(scale).T

# No distribution, but a density of 1: for a latent that `factor` lines define, or that has no prior.
distribution Flat(x: real):
    logdensity 0
