# The built-in distributions. Derivations print these densities as they are written here.
# Arguments after * must be named, and definitions that share a name are alternative forms.

distribution Bernoulli(x: binary | p: probability):
    logdensity x*log(p) + (1 - x)*log(1 - p)

distribution Binomial(x: count | trials: count, p: probability):
    support x <= trials
    logdensity (lgamma(trials + 1) - lgamma(x + 1) - lgamma(trials - x + 1)
                + x*log(p) + (trials - x)*log(1 - p))

distribution Categorical(x: category(K) | p: simplex(K)):
    logdensity log(p[x])

# Given the total of the counts.
distribution Multinomial(x[K]: count | p: simplex(K)):
    logdensity lgamma(sum(x) + 1) + sum(x[k]*log(p[k]) - lgamma(x[k] + 1) for k in range(K))

distribution Poisson(x: count | rate: nonnegative):
    logdensity x*log(rate) - rate - lgamma(x + 1)

# The failures before the first success.
distribution Geometric(x: count | p: probability):
    logdensity log(p) + x*log(1 - p)

distribution NegativeBinomial(x: count | *, mean: positive, shape: positive):
    logdensity (lgamma(x + shape) - lgamma(shape) - lgamma(x + 1)
                + shape*log(shape) + x*log(mean) - (x + shape)*log(mean + shape))

distribution Point(x: real | value: real):
    support x == value
    logdensity 0

distribution Normal(x: real | mean: real, *, var: positive):
    logdensity -log(2*PI*var)/2 - (x - mean)**2/(2*var)

distribution Normal(x: real | mean: real, *, sd: positive):
    logdensity -log(2*PI)/2 - log(sd) - (x - mean)**2/(2*sd**2)

# The arguments describe the logarithm.
distribution LogNormal(x: positive | mean: real, *, var: positive):
    logdensity -log(x) - log(2*PI*var)/2 - (log(x) - mean)**2/(2*var)

distribution LogNormal(x: positive | mean: real, *, sd: positive):
    logdensity -log(x) - log(2*PI)/2 - log(sd) - (log(x) - mean)**2/(2*sd**2)

distribution Exponential(x: nonnegative | *, rate: positive):
    logdensity log(rate) - rate*x

distribution Exponential(x: nonnegative | *, scale: positive):
    logdensity -log(scale) - x/scale

distribution Gamma(x: positive | shape: positive, *, rate: positive):
    logdensity shape*log(rate) - lgamma(shape) + (shape - 1)*log(x) - rate*x

distribution Gamma(x: positive | shape: positive, *, scale: positive):
    logdensity -shape*log(scale) - lgamma(shape) + (shape - 1)*log(x) - x/scale

distribution InverseGamma(x: positive | shape: positive, *, scale: positive):
    logdensity shape*log(scale) - lgamma(shape) - (shape + 1)*log(x) - scale/x

distribution InverseGaussian(x: positive | mean: positive, shape: positive):
    logdensity log(shape/(2*PI))/2 - 3*log(x)/2 - shape*(x - mean)**2/(2*mean**2*x)

distribution Beta(x: probability | a: positive, b: positive):
    logdensity lgamma(a + b) - lgamma(a) - lgamma(b) + (a - 1)*log(x) + (b - 1)*log(1 - x)

distribution Uniform(x: real | low: real, high: real):
    support low <= x <= high
    logdensity -log(high - low)

distribution Laplace(x: real | mean: real, scale: positive):
    logdensity -log(2*scale) - abs(x - mean)/scale

distribution StudentT(x: real | df: positive, mean: real, scale: positive):
    logdensity (lgamma((df + 1)/2) - lgamma(df/2) - log(PI*df)/2 - log(scale)
                - (df + 1)/2*log(1 + (x - mean)**2/(df*scale**2)))

distribution Weibull(x: positive | shape: positive, scale: positive):
    logdensity log(shape) - shape*log(scale) + (shape - 1)*log(x) - (x/scale)**shape

distribution VonMises(x: real | mean: real, kappa: nonnegative):
    period 2*PI
    logdensity kappa*cos(x - mean) - log(2*PI) - log(besseli(0, kappa))

distribution MvNormal(x[d]: real | mean[d]: real, cov: covariance(d)):
    logdensity -(x - mean) @ inv(cov) @ (x - mean)/2 - logdet(cov)/2 - d*log(2*PI)/2

distribution Dirichlet(x: simplex(K) | alpha[K]: positive):
    logdensity lgamma(sum(alpha)) + sum((alpha[k] - 1)*log(x[k]) - lgamma(alpha[k]) for k in range(K))

distribution InverseWishart(x: covariance(d) | df: positive, scale: covariance(d)):
    logdensity (df*logdet(scale)/2 - (df + d + 1)*logdet(x)/2 - trace(scale @ inv(x))/2
                - df*d*log(2)/2 - d*(d - 1)*log(PI)/4 - sum(lgamma((df - i)/2) for i in range(d)))
