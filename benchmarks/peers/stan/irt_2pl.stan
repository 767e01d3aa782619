data {
  int I, J;
  array[I, J] int y;
}
parameters {
  real<lower=0> sigma_theta, sigma_a, sigma_b;
  real mu_b;
  vector[J] theta_z;
  vector[I] a_z, b;
}
transformed parameters {
  vector[J] theta = sigma_theta * theta_z;
  vector[I] a = exp(sigma_a * a_z);
}
model {
  [sigma_theta, sigma_a, sigma_b] ~ cauchy(0, 2);
  mu_b ~ normal(0, 5);
  theta_z ~ std_normal();
  a_z ~ std_normal();
  b ~ normal(mu_b, sigma_b);
  for (i in 1 : I) {
    y[i] ~ bernoulli_logit(a[i] * (theta - b[i]));
  }
  profile("gradients") {
    target += 0;
  }
}
