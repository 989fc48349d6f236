KERNEL_FLAGS = @flags@

lib@name@.so: @name@.c @name@.h @objects@
	$(CC) -O2 -fPIC -shared $(OPENMP) @name@.c @objects@ -lm -o $@

# `make OPENMP=` builds for one thread.
OPENMP = -fopenmp

kernels/%.o: kernels/%.c
	$(CC) $(KERNEL_FLAGS) -c $< -o $@
