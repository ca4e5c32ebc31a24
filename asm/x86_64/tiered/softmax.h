// The registers of the routines in softmax.S.
#pragma once

#define values  rdi                     // the row, with 16 spare floats after it
#define count   rsi                     // its length, at least 1
#define found   rax
#define scale   m12
#define largest m13
