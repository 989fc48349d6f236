KERNEL_FLAGS = @flags@

# -Bsymbolic keeps its calls to itself, beside another export of the same name.
lib@name@.so: @name@.c @name@.h @objects@
	$(CC) -O2 -fPIC -shared -Wl,-Bsymbolic $(OPENMP) @name@.c @objects@ -lm -o $@

# `make -B OPENMP=` builds for one thread.
OPENMP = -fopenmp

kernels/%.o: kernels/%.c Makefile
	$(CC) $(KERNEL_FLAGS) -c $< -o $@
