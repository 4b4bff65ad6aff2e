// nvrtc [=EXPRESSION | OPTION | SOURCE]...: compiles each source for an NVIDIA GPU, with the options before it and a
// header in memory. It prints the logs and the lowered names, links several, and writes the result to `code`.
#include <hip/hiprtc.h>
#include <stdio.h>

static char text[1 << 22];

static int save(const void* code, size_t size) {
  FILE* file = fopen("code", "w");
  return fwrite(code, size, 1, file) != 1 || fclose(file);
}

int main(int count, char** words) {
  const char *options[64] = {"--offload-arch=sm_90"}, *expression = NULL;
  const char *header = "\n\n__device__ inline int from_memory() { return IN_HEADER; }", *name = "in/memory.h";
  static char log[4096];
  hiprtcJIT_option logging[] = {HIPRTC_JIT_ERROR_LOG_BUFFER, HIPRTC_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void *values[] = {log, (void*)sizeof log}, *code;
  hiprtcLinkState link;
  hiprtcLinkCreate(2, logging, values, &link);
  int option_count = 1;
  size_t size;
  for (int index = 1; index < count; ++index) {
    const char* word = words[index];
    if (*word == '=') expression = word + 1;
    if (*word == '-') options[option_count++] = word;
    if (*word == '=' || *word == '-') continue;

    text[fread(text, 1, sizeof text - 1, fopen(word, "r"))] = 0;
    hiprtcProgram program;
    hiprtcCreateProgram(&program, text, word, 1, &header, &name);
    if (expression) hiprtcAddNameExpression(program, expression);
    const hiprtcResult result = hiprtcCompileProgram(program, option_count, options);
    if (!hiprtcGetProgramLogSize(program, &size) && size && !hiprtcGetProgramLog(program, text)) puts(text);
    if (result != HIPRTC_SUCCESS) return 1;
    if (expression && !hiprtcGetLoweredName(program, expression, &word)) puts(word);
    if (!hiprtcGetCodeSize(program, &size) && size) return hiprtcGetCode(program, text) || save(text, size);
    hiprtcGetBitcodeSize(program, &size);
    hiprtcGetBitcode(program, text);
    hiprtcLinkAddData(link, HIPRTC_JIT_INPUT_LLVM_BITCODE, text, size, NULL, 0, NULL, NULL);
  }
  if (hiprtcLinkComplete(link, &code, &size) == HIPRTC_SUCCESS) return save(code, size);
  puts(log);
  return 1;
}
