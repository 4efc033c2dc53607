// Stands in for bcryptprimitives.dll in check-windows.sh. Wine 8 lacks it, and modules written in
// Rust, such as safetensors, take their random numbers from it.
#include <windows.h>
// After windows.h, which it needs.
#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE* bytes, SIZE_T count) {
  return RtlGenRandom(bytes, (ULONG)count);
}
