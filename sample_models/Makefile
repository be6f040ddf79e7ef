# mlpalg in a Makefile. `make` builds a face from four trained nets and checks it; `make -B nets` trains them again.
MLPALG ?= mlpalg
PYTHON ?= python3
OUT ?= build

SHAPES := disk ring eyes
EPSILON := 0.03

.PHONY: check nets
.DELETE_ON_ERROR:

# Exit code 3, and so a failed build, if the face is right on fewer than 95% of the rows.
check: $(OUT)/face.h5
	$(MLPALG) plot $< --xlim -1.2,1.2 --ylim -1.2,1.2
	$(MLPALG) accuracy $< face.csv --min 0.95

$(OUT)/face.h5: disk.h5 eyes.h5 ring.h5 half-plane.h5 | $(OUT)
	$(MLPALG) expr 'disk - eyes - (ring & lower)' disk.h5 eyes.h5 ring.h5 lower=half-plane.h5 -o $@

$(OUT):
	mkdir -p $@

nets: $(SHAPES:=.h5) half-plane.h5 iris.h5 face.csv

# The nets and tables are kept in git, which keeps no times. After a |, a prerequisite need only exist.
$(SHAPES:=.h5): %.h5: | %.csv
	$(MLPALG) train-characteristic $*.csv --epsilon $(EPSILON) --sketch -o $@

half-plane.h5: | half-plane.csv
	$(MLPALG) train half-plane.csv --hidden 8 --sketch -o $@

iris.h5: | iris.csv
	$(MLPALG) train iris.csv --label species --hidden 16 --sketch -o $@

$(SHAPES:=.csv) half-plane.csv face.csv:
	$(PYTHON) shapes.py $(basename $@) > $@
