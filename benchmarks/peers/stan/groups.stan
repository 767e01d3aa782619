data {
  int y_0, y_1;
  array[y_0] vector[y_1] y;
}
parameters {
  real mu;
  real<lower=0> tau, sigma;
  vector[y_1] theta;
}
model {
  mu ~ normal(0, 5);
  [tau, sigma] ~ normal(0, 2);
  theta ~ normal(mu, tau);
  for (i in 1 : y_0) {
    y[i] ~ normal(theta, sigma);
  }
  profile("gradients") {
    target += 0;
  }
}
