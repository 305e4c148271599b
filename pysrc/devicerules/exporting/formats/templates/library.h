/* $mark */

#ifndef ${NAME}_DEVICERULES_H
#define ${NAME}_DEVICERULES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each function returns one of these. After an error, the outputs hold nothing of use. */
enum {
  ${NAME}_OK = 0,
  ${NAME}_BAD_SIZE = 1,      /* negative, too large, or against a requirement */
  ${NAME}_BAD_INDEX = 2,     /* an index was out of range, or the function raised */
  ${NAME}_BAD_WORKSPACE = 3, /* null, or too small */
  ${NAME}_BAD_POINTER = 4    /* null, for an array that has elements */
};

/* The memory that a call needs. It may have any alignment and contents, and serves one call at a time. */
int ${name}_workspace_bytes(${sizes}size_t *bytes);

/* Writes one length for each axis of an output. The first has the number 0. */
int ${name}_output_shape(${sizes}int output_number, int64_t *lengths);

/* Arrays are dense, with the last axis fastest. An output must not overlap any other array.

   Inputs:
$ports
*/
int ${name}_call(${sizes}${arrays}void *workspace, size_t workspace_bytes);

#ifdef __cplusplus
}
#endif

#endif
