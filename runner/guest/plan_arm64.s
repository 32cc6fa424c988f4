#include "textflag.h"
#include "go_asm.h"

TEXT ·rawClone(SB),NOSPLIT|NOFRAME,$0-16
	MOVD	flags+0(FP), R0
	MOVD	$0, R1
	MOVD	$0, R2
	MOVD	$0, R3
	MOVD	$0, R4
	MOVD	$const_cloneCall, R8
	SVC
	MOVD	R0, ret+8(FP)
	RET
