// Writes packed.root, with numbers that ROOT stores in fewer bits: root -l -b -q packed.C
// In entry e, element i of every packed branch is 1.1 + 0.05 e + 0.07 i, and n is e.
struct Hit {
  Double32_t plain;
  Double32_t phi;     //[0,2pi,12] angle
  Double32_t energy;  // in [GeV] [0,10,16]
  Double32_t wide;    //[0,0,20]
  Double32_t cov[3];  //[0,10,12]
  Float16_t time;     //[0,0,10]
};

void write_packed() {
  TTree tree("packed", "");
  int n;
  Double32_t doubles[6];
  Float16_t floats[6];
  tree.Branch("n", &n, "n/I");
  for (TString list :
       {"d/d", "d_range/d[0,10]", "d_short/d[0,0,10]", "d_long/d[0,0,15]", "d_none/d[0,0]",
        "d_turn/d[0,2pi,12]", "d_fixed[3]/d[0,10,12]", "d_varying[n]/d[0,10,20]",
        "d_varying_short[n]/d[0,0,10]", "d_matrix[2][3]/d[0,10,12]", "f/f", "f_long/f[0,0,15]",
        "f_fixed[3]/f[0,0,10]", "f_varying[n]/f[0,10,12]"}) {
    TString name = list(TRegexp("[a-z_]+"));
    tree.Branch(name, list.Contains("/d") ? (void *)doubles : (void *)floats, list);
  }
  Hit hit;
  tree.Branch("hit.", &hit);
  tree.Branch("whole", &hit, 32000, 0);
  for (n = 0; n < 4; n++) {
    for (int i = 0; i < 6; i++) floats[i] = doubles[i] = 1.1 + 0.05 * n + 0.07 * i;
    double x = doubles[0];
    hit = {x, x, x, x, {x, doubles[1], doubles[2]}, floats[0]};
    tree.Fill();
  }
  tree.Write();
}

// Each of pt, a and two is a branch that holds 9, and a leaf of an earlier branch.
struct Muon {
  double pt, eta;
};

void write_namesakes() {
  TTree tree("namesakes", "");
  Muon muon{1, 2}, list{3, 4};
  double nine = 9;
  tree.Branch("muon", &muon);
  tree.Branch("list", &list, "a/D:b/D");
  tree.Branch("one", &muon.eta, "two/D");
  for (auto name : {"pt", "a", "two"}) tree.Branch(name, &nine);
  tree.Branch("last", &list, "last/D");
  tree.Branch("copy", &nine, "last/D");
  tree.Fill();
  tree.Write();
}

void write_referenced() {
  TTree tree("referenced", "");
  TClonesArray points("TVector3");
  tree.Branch("points", &points);
  for (int i = 0; i < 2; i++) TRef(new (points[i]) TVector3(1, 2, i));
  tree.Fill();
  tree.Write();
}

void packed() {
  TFile file("packed.root", "recreate");
  write_packed();
  write_namesakes();
  write_referenced();
}
