data {
  int X_0, X_1;
  matrix[X_0, X_1] X;
  array[X_0] int y;
}
parameters {
  vector[X_1] beta;
}
model {
  beta ~ std_normal();
  y ~ bernoulli_logit_glm(X, 0, beta);
  profile("gradients") {
    target += 0;
  }
}
