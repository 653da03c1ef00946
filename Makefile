PYTHON ?= python3
BIN := .venv/bin
DKT := $(BIN)/dkt

.PHONY: install demo test lint bench gpu-checks

install: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(DKT) train dataset=sines

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/installed-dev
	$(BIN)/python benchmarks/speed.py

# All that needs a GPU to be checked or measured, but for the long sweeps below.
gpu-checks: .venv/installed-dev
	$(BIN)/python -c 'import torch; raise SystemExit(not torch.cuda.is_available() and "PyTorch finds no GPU.")'
	$(BIN)/pytest -m gpu
	$(BIN)/python benchmarks/speed.py --device gpu
	$(DKT) train -m hydra.sweep.dir=outputs/gpu-checks/runs experiment=paper/omniglot_emnist device=gpu,ddp
	$(DKT) train -m hydra.sweep.dir=outputs/gpu-checks/runs experiment=paper/mini_imagenet,lgpm/mnist_large,lgpm/mnist_conv
	$(DKT) report outputs/gpu-checks/runs --out outputs/gpu-checks/report

# The paper's tables. Each trains the cells that have not finished, and reports into $(OUT)/TARGET.
# ARGS adds overrides to every cell, as in `make table2 ARGS=device=gpu`.
OUT ?= outputs/paper
SEEDS ?= 0,1,2
BASELINES := feature_transfer,baseline_pp,matchingnet,protonet,relationnet,maml
TABLE2 := cub omniglot_emnist mini_imagenet_cub

# $(call sweep,DATASET,FOLDER). A failed cell does not stop the rest: the report lists it.
sweep = -$(DKT) train -m hydra.sweep.dir=$(OUT)/runs/$2 experiment=paper/$1 seed=$(SEEDS) $(ARGS)
report = $(DKT) report $(addprefix $(OUT)/runs/,$1) --out $(OUT)/$@

.PHONY: table1 table2 table3 tables-5shot kernels resnet10 calibration

table1: install
	$(call sweep,sines,sines) method=dkt,dk_baseline kernel=rbf,spectral
	$(call sweep,sines,sines) method=feature_transfer method.steps=1,100
	$(call sweep,sines,sines) method=maml,r2d2,alpaca,adkl
	$(call sweep,qmul,qmul) method=dkt kernel=rbf,spectral
	$(call sweep,qmul,qmul) method=feature_transfer method.steps=1,100
	$(call sweep,qmul,qmul) method=maml
	$(call report,sines qmul)

table2: $(TABLE2:%=cells-%-1shot)
	$(call report,$(TABLE2:%=%-1shot))

table3: cells-mini_imagenet-1shot
	$(call report,mini_imagenet-1shot)

tables-5shot: $(TABLE2:%=cells-%-5shot) cells-mini_imagenet-5shot
	$(call report,$(TABLE2:%=%-5shot) mini_imagenet-5shot)

calibration: cells-cub-1shot cells-cub-5shot
	$(call report,cub-1shot cub-5shot)

kernels: install
	$(call sweep,cub,kernels) kernel=linear,rbf,matern,poly1,poly2,cossim,bncossim shots=1shot,5shot
	$(call report,kernels)

resnet10: install
	$(call sweep,cub,resnet10) backbone=resnet10 method=$(BASELINES) shots=1shot,5shot
	$(call sweep,cub,resnet10) backbone=resnet10 method=dkt kernel=cossim,bncossim shots=1shot,5shot
	$(call report,resnet10)

# cells-DATASET-SHOTS
cells = $(call sweep,$(word 1,$(subst -, ,$*)),$*) shots=$(word 2,$(subst -, ,$*))
cells-%: install
	$(cells) method=$(BASELINES)
	$(cells) method=dkt kernel=linear,cossim,bncossim

# Our own recipes, likewise, into $(BEST)/TARGET. Only `best` looks at a test split.
BEST ?= outputs/best
PROTONET := method=protonet method.cross_validated=true

# $(call recipe,DATASET,FOLDER) OVERRIDES
recipe = -$(DKT) train -m hydra.sweep.dir=$(BEST)/runs/$2 experiment=best/$1
best_report = $(DKT) report $(addprefix $(BEST)/runs/,$1) --out $(BEST)/$@

.PHONY: best ablations mini-imagenet-search

best: install
	$(call recipe,sines,regression) seed=0,1,2,3,4 $(ARGS)
	$(call recipe,qmul,regression) seed=$(SEEDS) $(ARGS)
	$(call recipe,omniglot_emnist,1shot) seed=$(SEEDS) $(ARGS)
	$(call recipe,omniglot_emnist,1shot) seed=$(SEEDS) dataset.augment=null $(ARGS)
	$(call recipe,omniglot_emnist,1shot) seed=$(SEEDS) $(PROTONET) $(ARGS)
	-for run in $(BEST)/runs/1shot/*/; do \
	  $(DKT) evaluate "model=$$run" shots=5shot "hydra.run.dir=$(BEST)/runs/5shot/$$(basename "$$run")"; done
	$(call best_report,regression 1shot 5shot)

characters = $(call recipe,omniglot_emnist,ablations) train.episodes=1200 train.validations=1 test.episodes=0 seed=0,1
sines = $(call recipe,sines,ablations) test.seed=1 seed=0,1,2,3,4
qmul = $(call recipe,qmul,ablations) dataset.out_of_range=false test.episodes=0 seed=$(SEEDS)

ablations: install
	$(characters) objective=cross_validated,predictive,marginal,loo $(ARGS)
	$(characters) shots.train_way=5 shots.train_query=15 $(ARGS)
	$(characters) train.lr=0.001 train.gp_lr=0.0001 train.schedule=constant $(ARGS)
	$(characters) dataset.augment.slant=0 $(ARGS)
	$(characters) dataset.augment.zoom=0 $(ARGS)
	$(characters) dataset.augment.warp=0 $(ARGS)
	$(characters) dataset.augment.thicken=0 $(ARGS)
	$(characters) dataset.augment=null $(ARGS)
	$(characters) likelihood.learn_noise=true $(ARGS)
	$(characters) $(PROTONET) $(ARGS)
	$(sines) $(ARGS)
	$(sines) train.weight_decay=0 $(ARGS)
	$(sines) train.weight_decay=0 backbone.shortcut=false $(ARGS)
	$(sines) kernel.form=paper $(ARGS)
	$(qmul) $(ARGS)
	$(qmul) kernel.lengthscale=0.693 $(ARGS)
	$(qmul) likelihood.noise=0.693 train.gp_lr=0.001 $(ARGS)
	$(qmul) train.schedule=constant train.clip=null $(ARGS)
	$(call best_report,ablations)

# The candidates for mini-ImageNet, with and without a first phase of plain classification.
PRETRAINED := $(BEST)/runs/pretrained
mini-imagenet-search: install
	$(DKT) train experiment=best/mini_imagenet method=baseline_pp method.batch_rows=256 method.train_scale=10 \
	  train.epochs=100 test.episodes=0 hydra.run.dir=$(PRETRAINED) $(ARGS)
	$(call recipe,mini_imagenet,mini_imagenet) test.episodes=0 init_from=null,$(PRETRAINED) train.lr=0.0003,0.003 \
	  dataset.augment.crop=0.35,0.6 shots.train_shot=1,5 $(ARGS)
	$(call best_report,mini_imagenet)
