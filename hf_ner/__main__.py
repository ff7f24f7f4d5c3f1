import sys

from hf_ner.cli.main import main

sys.exit(main())
