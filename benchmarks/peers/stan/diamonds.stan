data {
  int X_0, X_1;
  matrix[X_0, X_1] X;
  vector[X_0] Y;
}
parameters {
  vector[X_1] b;
  real Intercept;
  real<lower=0> sigma;
}
model {
  b ~ std_normal();
  Intercept ~ student_t(3, 8, 10);
  sigma ~ student_t(3, 0, 10);
  Y ~ normal_id_glm(X, Intercept, b, sigma);
  profile("gradients") {
    target += 0;
  }
}
