# This file lists each table's rows: what we train, and the figures of Vaswani et al. (2017).
table2:
  title: Translation quality on newstest2014
  earlier:  # BLEU en-de, BLEU en-fr, FLOPs en-de, FLOPs en-fr
    ByteNet: [23.75, null, null, null]
    Deep-Att + PosUnk: [null, 39.2, null, 1.0e+20]
    GNMT + RL: [24.6, 39.92, 2.3e+19, 1.4e+20]
    ConvS2S: [25.16, 40.46, 9.6e+18, 1.5e+20]
    MoE: [26.03, 40.56, 2.0e+19, 1.2e+20]
    Deep-Att + PosUnk ensemble: [null, 40.4, null, 8.0e+20]
    GNMT + RL ensemble: [26.30, 41.16, 1.8e+20, 1.1e+21]
    ConvS2S ensemble: [26.36, 41.29, 7.7e+19, 1.2e+21]
  cells:
    base-en-de: {model: base, pair: en-de, bleu: 27.3, flops: 3.3e+18, hours: 12}
    big-en-de: {model: big, pair: en-de, bleu: 28.4, flops: 2.3e+19, hours: 84}
    base-en-fr: {model: base, pair: en-fr, bleu: 38.1, flops: 3.3e+18, hours: 12}
    big-en-fr: {model: big, pair: en-fr, bleu: 41.8, flops: 2.3e+19, hours: 84}

table3:
  title: Variations on the architecture
  # `full` changes the base model, and `tiny` makes the same kind of change to the tiny one.
  # `paper` is perplexity, BLEU and millions of parameters.
  cells:
    base: {full: "", tiny: "", paper: [4.92, 25.8, 65]}
    A1: {full: model.heads=1, tiny: model.heads=1, paper: [5.29, 24.9, 65]}
    A2: {full: model.heads=4, tiny: model.heads=2, paper: [5.00, 25.5, 65]}
    A3: {full: model.heads=16, tiny: model.heads=8, paper: [4.91, 25.8, 65]}
    A4: {full: model.heads=32, tiny: model.heads=16, paper: [5.01, 25.4, 65]}
    B1: {full: model.d_k=16, tiny: model.d_k=8, paper: [5.16, 25.1, 58]}
    B2: {full: model.d_k=32, tiny: model.d_k=16, paper: [5.01, 25.4, 60]}
    C1:
      full: model.encoder_layers=2 model.decoder_layers=2
      tiny: model.encoder_layers=1 model.decoder_layers=1
      paper: [6.11, 23.7, 36]
    C2:
      full: model.encoder_layers=4 model.decoder_layers=4
      tiny: model.encoder_layers=2 model.decoder_layers=2
      paper: [5.19, 25.3, 50]
    C3:
      full: model.encoder_layers=8 model.decoder_layers=8
      tiny: model.encoder_layers=6 model.decoder_layers=6
      paper: [4.88, 25.5, 80]
    C4: {full: model.d_model=256, tiny: model.d_model=64, paper: [5.75, 24.5, 28]}
    C5: {full: model.d_model=1024, tiny: model.d_model=256, paper: [4.66, 26.0, 168]}
    C6: {full: model.d_ff=1024, tiny: model.d_ff=128, paper: [5.12, 25.4, 53]}
    C7: {full: model.d_ff=4096, tiny: model.d_ff=512, paper: [4.75, 26.2, 90]}
    D1: {full: model.dropout=0.0, tiny: model.dropout=0.0, paper: [5.77, 24.6, 65]}
    D2: {full: model.dropout=0.2, tiny: model.dropout=0.2, paper: [4.95, 25.5, 65]}
    D3: {full: train.label_smoothing=0.0, tiny: train.label_smoothing=0.0, paper: [4.67, 25.3, 65]}
    D4: {full: train.label_smoothing=0.2, tiny: train.label_smoothing=0.2, paper: [5.47, 25.7, 65]}
    E: {full: model.positions=learned, tiny: model.positions=learned, paper: [4.92, 25.7, 65]}
    big:
      full: model=transformer_big
      tiny: model.d_model=256 model.d_ff=512 model.heads=8 model.dropout=0.3
      paper: [4.33, 26.4, 213]

table4:
  title: Constituency parsing on WSJ section 23
  earlier:
    - [Vinyals & Kaiser et al. 2014, "WSJ only, discriminative", 88.3]
    - [Petrov et al. 2006, "WSJ only, discriminative", 90.4]
    - [Zhu et al. 2013, "WSJ only, discriminative", 90.4]
    - [Dyer et al. 2016, "WSJ only, discriminative", 91.7]
    - [Zhu et al. 2013, semi-supervised, 91.3]
    - [Huang & Harper 2009, semi-supervised, 91.3]
    - [McClosky et al. 2006, semi-supervised, 92.1]
    - [Vinyals & Kaiser et al. 2014, semi-supervised, 92.1]
    - [Luong et al. 2015, multi-task, 93.0]
    - [Dyer et al. 2016, generative, 93.3]
  cells:
    wsj: {training: "WSJ only, discriminative", f1: 91.3}
    wsj-semi: {training: semi-supervised, f1: 92.7}
