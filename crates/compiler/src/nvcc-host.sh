#!/bin/sh
# The host compiler as nvcc sees it. Each placeholder among the arguments becomes the response file
# that lies beside it.
folder=${0%/*}
for argument do
  shift
  case $argument in
    "$folder"/hipshare.cu | "$folder"/hipshare.o) argument=@$argument.arguments ;;
  esac
  set -- "$@" "$argument"
done
exec "$_HIPSHARE_HOST" "$@"
