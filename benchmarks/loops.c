/* The values of the three nests in loops.py. Each may overwrite its n x n matrix. */

#include <math.h>
#include <stdlib.h>

static double sum(int n, double a[n][n]) {
    double total = 0;
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) total += a[i][j];
    return total;
}

double cholesky(void *matrix, int n) {
    double(*a)[n] = matrix;
    for (int i = 0; i < n; i++)
        for (int j = 0; j <= i; j++) {
            double rest = a[i][j];
            for (int k = 0; k < j; k++) rest -= a[i][k] * a[j][k];
            a[i][j] = i == j ? sqrt(rest) : rest / a[j][j];
        }
    return sum(n, a);
}

double gauss_seidel(void *matrix, int n) {
    double(*u)[n] = matrix;
    for (int sweep = 0; sweep < 10; sweep++)
        for (int i = 1; i < n - 1; i++)
            for (int j = 1; j < n - 1; j++)
                u[i][j] = (u[i - 1][j] + u[i + 1][j] + u[i][j - 1] + u[i][j + 1]) / 4;
    return sum(n, u);
}

double soft_warping(void *matrix, int n) {
    double(*cost)[n] = matrix, (*r)[n + 1] = malloc(sizeof(double[n + 1][n + 1]));
    for (int i = 0; i <= n; i++)
        for (int j = 0; j <= n; j++) r[i][j] = i || j ? 1e9 : 0;
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) {
            double a = r[i][j], b = r[i][j + 1], c = r[i + 1][j], least = fmin(a, fmin(b, c));
            r[i + 1][j + 1] = cost[i][j] + least - log(exp(least - a) + exp(least - b) + exp(least - c));
        }
    double distance = r[n][n];
    free(r);
    return distance;
}
