// Stands in for zig.exe in check-windows.sh. Wine lacks the file locks that zig.exe needs, so this
// runs the same release of Zig for Linux, which LINUX_ZIG names, and passes on what it prints.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

typedef LONG WINAPI Spawn(char* const arguments[], int wait);

// Turns each Z:\folder\file into /folder/file.
static char kScript[] = "a=(\"${@//\\\\//}\"); \"$LINUX_ZIG\" \"${a[@]//[Zz]:\\///}\" >\"$0\" 2>&1";

int main(int count, char** given) {
  char log[32];
  snprintf(log, sizeof log, "zig-%lu.log", GetCurrentProcessId());
  char* start[] = {"/bin/bash", "-c", kScript, log};
  char** arguments = calloc(count + 4, sizeof(char*));
  memcpy(arguments, start, sizeof start);
  memcpy(arguments + 4, given + 1, (count - 1) * sizeof(char*));

  Spawn* spawn = (Spawn*)GetProcAddress(GetModuleHandleA("ntdll"), "__wine_unix_spawnvp");
  const LONG status = spawn(arguments, TRUE);

  FILE* printed = fopen(log, "r");
  if (!printed) return 1;
  for (int c; (c = getc(printed)) != EOF;) putchar(c);
  fclose(printed);
  remove(log);
  return status;
}
